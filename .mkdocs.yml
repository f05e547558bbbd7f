site_name: ctxnet and nebula_jax
site_dir: .site
exclude_docs: "*.py"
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
            docstring_options: { warnings: true, returns_multiple_items: false, returns_named_value: false }
            extensions: [docs/complete_docstrings.py]
            inherited_members: true
            filters: ["!^_"]
nav:
  - index.md
  - Worked guides: [guide-subtypes.md, guide-mutation.md, guide-cells.md]
  - Manual: [networks.md, differential.md, clustering.md, findings.md, commands.md, files.md, composing.md, devices.md]
  - Switching: [from-contextualized.md, from-nebula-r.md]
  - Evidence: [benchmarks.md, reproduction.md, data.md]
  - Reference: [networks-model.md, nebula-model.md, model-files.md, architecture.md, api.md]
