site_name: kerashyper
site_description: Agents that know what they don't know, for Keras 3
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
extra_css: [style.css]
nav:
  - Start: index.md
  - Installing: installing.md
  - Tutorials:
      - tutorials/deep-sea.md
      - tutorials/own-env.md
      - tutorials/control.md
      - tutorials/error-bars.md
      - tutorials/atari.md
      - tutorials/comparing.md
      - tutorials/bandit.md
      - tutorials/moderation.md
  - Guides:
      - environments.md
      - actions.md
      - bandits.md
      - saving.md
      - tracking.md
      - experiments.md
      - family.md
      - atari-study.md
      - shipping.md
      - serving.md
      - troubleshooting.md
      - backends.md
      - from-sb3.md
  - Results:
      - results/index.md
      - results/deep-sea.md
      - results/classic.md
      - results/control.md
      - results/atari.md
      - results/bandits.md
      - results/error-bars.md
      - results/speed.md
  - Reference:
      - settings.md
      - method.md
      - recipes.md
      - file-format.md
      - api.md
      - code.md
validation:
  anchors: warn
  omitted_files: warn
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
            heading_level: 3
            show_bases: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
