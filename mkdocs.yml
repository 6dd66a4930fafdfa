site_name: keras-nsr
site_dir: out/site
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn

nav:
  - Guide: index.md
  - Using it:
      - tuning.md
      - rules.md
      - programs.md
      - reading.md
      - sorting.md
      - sequences-and-graphs.md
      - complexity.md
      - saving.md
      - source.md
  - What to expect:
      - exactness.md
      - limits.md
      - results.md
      - papers.md
  - API:
      - api.md
      - reference.md
  - contributing.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            # Methods that only Keras or `harden` calls have no docstring, and are left out.
            show_if_no_docstring: false
            docstring_options:
              returns_named_value: false
              returns_multiple_items: false
              # A layer documents its arguments on the class, and passes some on as `**options`.
              warn_unknown_params: false
              warn_missing_types: false
