site_name: circleval
use_directory_urls: false # so that the site also works from a folder
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false # no request to a font service
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            separate_signature: true
            show_root_heading: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start here: [tutorial.md, guides.md, glossary.md]
  - Running jobs: [jobs.md, data.md, inputs.md, predictions.md, output.md, batch-inference.md, clusters.md, python.md]
  - Judging and changing models:
      [comparing.md, runtimes.md, quantizing.md, profiling.md, editing-models.md, passes.md, custom-operators.md]
  - Kinds of model: [detection.md, text.md, generation.md, audio.md]
  - Reference: [flags.md, metric-keys.md, metrics.md, api.md, operators.md, arithmetic.md, departures.md, performance.md]
  - For developers: [architecture.md, testing.md, native-backend.md, cuda.md]
