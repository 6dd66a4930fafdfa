import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_X64_MODE", "explicit_x64")
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # for TF-GNN; `keras` stays Keras 3
# Each worker has one core, on which more threads would only wait for each other.
for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(variable, "1")
gc.set_threshold(50_000)  # tracing makes millions of objects, and each full sweep visits them all

import keras  # noqa: E402
import pytest  # noqa: E402
from helpers import examples  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=examples(30),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """A module's fixtures are set up before `seeded`, after whichever test the worker ran last."""
    if fixturedef.scope != "function":
        keras.utils.set_random_seed(0)


@pytest.fixture(params=["mixed_float16", "mixed_bfloat16"])
def mixed_policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")
