site_name: replaycore
site_description: Experience replay for reinforcement learning
site_dir: build/site
strict: true
hooks: [scripts/_site.py]
watch: [README.md, python]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Installing: installing.md
  - Guide:
      - Buffers: buffers.md
      - Views: views.md
      - Recipes: recipes.md
      - Tables and processes: tables.md
      - Mixing: mixing.md
      - Checkpoints: checkpoints.md
      - Beyond memory: large-data.md
      - Offline data: offline.md
      - Data formats: formats.md
      - Cloning: cloning.md
      - Frameworks: frameworks.md
      - Ray: ray.md
  - Migration:
      - From Reverb: migration-reverb.md
      - From cpprb or SB3: migration-buffers.md
  - API reference:
      - api/README.md
      - api/buffers.md
      - api/views.md
      - api/tables.md
      - api/settings.md
      - api/offline.md
      - api/bc.md
      - api/integrations.md
  - Benchmarks: benchmarks.md
  - Internals:
      - Architecture: architecture.md
      - Checkpoint format: checkpoint-format.md
      - Contributing: contributing.md

theme:
  name: material
  font: false # Web fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.indexes, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search:
      separator: '[\s\-.,()=/]+' # So that "sample" finds buffer.sample(32).
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # It reads the source, so nothing has to be built.
            extensions: [scripts/_docstrings.py]
            docstring_options:
              { returns_multiple_items: false, warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            inherited_members: true
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
