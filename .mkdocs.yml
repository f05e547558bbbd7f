site_name: ctxnet and nebula_jax
site_dir: .site
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            docstring_options: { warnings: false }
            filters: ["!^_"]
nav:
  - index.md
  - Guides: [networks.md, clustering.md, findings.md, commands.md, files.md, composing.md, devices.md]
  - Switching: [from-contextualized.md, from-nebula-r.md]
  - Evidence: [benchmarks.md, reproduction.md, data.md]
  - Reference: [networks-model.md, nebula-model.md, architecture.md, api.md]
