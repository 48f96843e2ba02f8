site_name: tfpipe
site_dir: build/site
use_directory_urls: false
hooks: [docs/site.py]
exclude_docs: |
  site.py
  __pycache__
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
validation: {anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_", "!^(blank|block_edges|gather.*|locate|read|row_bytes|scan|stored_edges|ndim)$"]
            docstring_options: {warnings: false}
nav:
  - index.md
  - tutorial.md
  - tutorial-fit.md
  - getting-started.md
  - How to:
      - how-to/nanoaod.md
      - how-to/systematics.md
      - how-to/regression.md
      - how-to/reweighting.md
      - how-to/decorrelation.md
      - how-to/tuning.md
      - how-to/own-model.md
      - how-to/own-kind.md
      - how-to/cluster.md
      - how-to/columnflow.md
      - migrating.md
      - upgrading.md
  - Physics: [events.md, expressions.md, corrections.md, models.md, objectives.md, analysis.md, fits.md, results.md]
  - Other data: [proteins.md, fields.md, embeddings.md, multitask.md]
  - Reference:
      - datasets.md
      - config.md
      - formats.md
      - clusters.md
      - tuning.md
      - api.md
      - docstrings.md
      - performance.md
      - architecture.md
