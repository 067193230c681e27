site_name: kerashyper
site_description: Agents that know what they don't know, for Keras 3
theme:
  name: material
  font: false
  features: [content.code.copy]
nav:
  - Start: index.md
  - Your environment: environments.md
  - Long runs: saving.md
  - Tracking: tracking.md
  - Error bars for any model: layer.md
  - A bandit in a service: bandits.md
  - Moderation: moderation.md
  - Settings: settings.md
  - The method: method.md
  - Backends and GPUs: backends.md
  - Results: results.md
  - Bandit results: bandit-results.md
  - Bandit reference: bandit-reference.md
  - File format: file-format.md
  - API: api.md
  - The code: code.md
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
