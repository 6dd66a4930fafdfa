import pytest
import sympy

from keras_nsr.mrcn.estimate.scoring import step_law

n = sympy.Symbol("n")


def test_the_smallest_size_may_be_quicker_than_the_law():
    assert step_law({1: 1, 2: 3, 3: 4, 4: 5, 5: 6, 6: 7}, n).formula == n + 1


@pytest.mark.parametrize("counts", [[5, 6, 8], [4, 6, 7, 8], [5, 5, 7, 7]])
def test_writing_n_cells_takes_linear_time(counts):
    law = step_law(dict(enumerate(counts, 4)), n)
    assert law.big_o == n


def test_one_cell_may_take_constant_time():
    assert step_law({4: 2, 5: 2, 6: 2}, sympy.S.One).formula == 2
