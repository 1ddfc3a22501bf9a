site_name: op-autotune
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false

extra_css: [style.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/griffe_extension.py]
            heading_level: 3
            preload_modules: [tensorc, registry]
            filters: ["!^_"]
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            group_by_category: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_attribute_values: false
            show_overloads: false
            separate_signature: true
            docstring_section_style: list

nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/install.md
      - guides/operators.md
      - guides/jit.md
      - guides/gradients.md
      - guides/generated.md
      - guides/scripts.md
      - guides/libraries.md
      - guides/calling.md
      - guides/constants.md
      - guides/tuning.md
      - guides/workloads.md
      - guides/models.md
      - guides/decoders.md
      - guides/quantization.md
      - guides/report.md
      - guides/gpu.md
      - guides/torch_compile.md
      - guides/pytorch.md
      - guides/decoder.md
      - guides/export.md
      - guides/remote.md
      - guides/sharing.md
      - guides/tvm.md
      - guides/autotvm.md
  - Reference:
      - reference/glossary.md
      - reference/built_in.md
      - reference/convolutions.md
      - reference/attention.md
      - reference/expressions.md
      - reference/numpy.md
      - reference/schedules.md
      - reference/cpu_gemm.md
      - reference/gpu_gemm.md
      - reference/script.md
      - reference/math.md
      - reference/runtime.md
      - reference/gpu_backends.md
      - reference/onnx.md
      - reference/aten.md
      - reference/cli.md
      - reference/exported_library.md
      - reference/model_library.md
      - reference/formats.md
      - reference/limits.md
      - reference/hardware.md
      - reference/benchmarks.md
      - reference/promises.md
  - API reference:
      - registry: reference/api/registry.md
      - autotune: reference/api/autotune.md
      - ops: reference/api/ops.md
      - tensorc: reference/api/tensorc.md
      - tensorc.te: reference/api/te.md
      - tensorc.numpy: reference/api/numpy.md
      - tensorc.nn: reference/api/nn.md
      - tensorc.schedules: reference/api/schedules.md
      - tensorc.script: reference/api/script.md
  - Internals:
      - internals/architecture.md
      - internals/lowering.md
      - internals/autodiff.md
      - internals/graph.md
      - internals/search.md
      - internals/measurement.md
      - internals/fuzzing.md
      - internals/extending.md
