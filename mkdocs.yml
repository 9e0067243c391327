site_name: tritonbind
site_description: NVIDIA Triton Inference Server inside your Python process
strict: true
exclude_docs: |
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [tools/manual_help.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            preload_modules: [_tritonbind_model]
            extensions: [unpack_typeddict]
            docstring_style: null
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]

nav:
  - Quick start: index.md
  - Writing models:
      - Functions: functions.md
      - Python models: python-models.md
      - ONNX models: onnx.md
      - PyTorch models: pytorch.md
      - Tree models: trees.md
      - Model configurations: configs.md
      - Worker processes: workers.md
      - Free-threaded Python: free-threading.md
  - Calling models:
      - Servers and models: server.md
      - Requests, streams and data sets: streaming.md
      - Tensors: tensors.md
      - Typed modules: typed-modules.md
      - The shell: shell.md
  - Running a service:
      - The HTTP API: api.md
      - Serving over HTTP and gRPC: serving.md
      - Deployment: deployment.md
      - Observability: observability.md
      - Ray Serve: ray.md
  - Working with Triton:
      - The runtime: runtime.md
      - Drift and header upgrades: drift.md
      - The C API: c-api.md
      - Moving from tritonserver: compatibility.md
  - Reference:
      - Examples: examples/index.md
      - Guarantees and limits: guarantees.md
      - Performance: performance.md
      - Commands: command-reference.md
      - tritonbind: reference.md
      - tritonbind.capi: capi-reference.md
      - tritonbind.config: config-reference.md
