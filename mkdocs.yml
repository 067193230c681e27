site_name: kerashyper
site_description: Agents that know what they don't know, for Keras 3
theme:
  name: material
  font: false
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Light mode}
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
extra_css: [style.css]
hooks: [docs/notebooks.py]
exclude_docs: |
  notebooks.py
  __pycache__/
nav:
  - Start: index.md
  - installing.md
  - method.md
  - Tutorials:
      - tutorials/own-env.md
      - tutorials/atari.md
      - tutorials/log.md
      - tutorials/bandit.md
      - tutorials/deep-sea.md
      - tutorials/maze.md
      - tutorials/control.md
      - tutorials/goals.md
      - tutorials/memory.md
      - tutorials/comparing.md
      - tutorials/error-bars.md
      - tutorials/moderation.md
  - Guides:
      - troubleshooting.md
      - from-sb3.md
      - environments.md
      - logs.md
      - bandits.md
      - saving.md
      - experiments.md
      - family.md
      - shipping.md
  - Results:
      - results/index.md
      - results/exploration.md
      - results/tasks.md
      - results/atari.md
      - results/logs.md
      - results/bandits.md
      - results/speed.md
      - results/gpu.md
  - Reference:
      - settings.md
      - recipes.md
      - file-format.md
      - api.md
      - upgrading.md
      - code.md
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - attr_list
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
            heading_level: 3
            show_bases: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
