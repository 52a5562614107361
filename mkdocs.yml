site_name: kernwright
strict: true
use_directory_urls: false  # So that the site also opens from a folder.
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
nav:
  - Start:
      - index.md
      - tutorials/price.md
      - tutorials/decision.md
      - tutorials/forecast.md
      - tutorials/experiments.md
      - switching.md
      - gaussian-processes.md
  - Guides:
      - input.md
      - ledger.md
      - distribution.md
      - experiments.md
      - decisions.md
      - evidence.md
      - drift.md
      - forecasts.md
      - text.md
      - jobs.md
      - report.md
      - scaling.md
      - gpu.md
      - cluster.md
      - deploying.md
      - serving.md
  - Kernels:
      - in-context.md
      - kernels.md
      - solvers.md
      - selection.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/distribution.md
      - benchmarks/kinds.md
      - benchmarks/in-use.md
      - benchmarks/solvers.md
      - benchmarks/articles.md
      - benchmarks/data.md
  - Reference:
      - command-line.md
      - api.md
      - reference.md
      - model-format.md
      - architecture.md
