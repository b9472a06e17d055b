# tools/docs_site.py supplies the pages, their order and the Python reference.
site_name: libfastattn
site_dir: build/site
use_directory_urls: false # so that the site also opens from a folder
hooks: [tools/docs_site.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, THIRD_PARTY_NOTICES.md, bindings/python/fastattn]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.top]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [bindings/python]
          options:
            allow_inspection: false # it reads the source, and so needs no library or framework
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # One entry may describe several arguments.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            line_length: 88
            members_order: [__all__, source] # a named tuple's fields keep their order
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
