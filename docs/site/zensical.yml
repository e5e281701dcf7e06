# build.py gathers the pages and adds the navigation.
site_name: mlmetrics
docs_dir: pages
site_dir: html
use_directory_urls: false # So that the site can be opened from the disk.
theme:
  font: false # The default fonts are loaded from another host.
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            allow_inspection: false
            filters: public
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
