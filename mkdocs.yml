site_name: Headrace
site_description: One typed batch handler, in a process, as a worker, or in AWS Lambda
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    primary: blue grey
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/*/src]
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_if_no_docstring: true
            filters: ["!^_"]
nav:
  - Why and when: index.md
  - tutorial.md
  - How-to guides:
      - hosts.md
      - testing.md
      - how-to/exactly-once.md
      - how-to/schedules.md
      - how-to/later-and-never.md
      - how-to/rate-limits.md
      - how-to/middleware.md
      - how-to/context.md
      - how-to/routes.md
      - how-to/batches-for-a-sink.md
      - how-to/message-options.md
      - how-to/async-codecs.md
      - how-to/schema-registry.md
      - how-to/django.md
      - how-to/production.md
      - how-to/fleet.md
      - how-to/dead-letters.md
      - console.md
      - from-celery.md
      - migrating.md
      - upgrading.md
      - writing-an-adapter.md
  - Reference:
      - channels.md
      - items.md
      - failures.md
      - operating.md
      - command-line.md
      - diagnostics.md
      - glossary.md
      - api.md
      - Transports:
          - capabilities.md
          - adapters/job-stores.md
          - adapters/sql-tables.md
          - adapters/sqs.md
          - adapters/sns.md
          - adapters/eventbridge.md
          - adapters/kinesis.md
          - adapters/kafka.md
          - adapters/s3.md
          - adapters/dynamodb-streams.md
          - adapters/dynamodb.md
  - Explanation:
      - guarantees.md
      - performance.md
      - scorecards.md
      - architecture.md
