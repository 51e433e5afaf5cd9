site_name: Branchwork
site_description: DeepONets whose error is known
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            inherited_members: true
            members_order: source
            docstring_options: { warn_missing_types: false }
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Guide:
      - guide/fit.md
      - guide/meshes.md
      - guide/trajectories.md
      - guide/data.md
      - guide/tables.md
      - guide/domain.md
      - guide/using.md
      - guide/river.md
      - guide/recipes.md
      - guide/next-runs.md
      - guide/problems.md
      - guide/generate.md
      - guide/build.md
      - guide/physics.md
      - guide/study.md
      - guide/scale.md
      - guide/deepxde.md
  - Theory:
      - theory/branches.md
      - theory/implicit.md
      - theory/solves.md
      - theory/large.md
      - theory/stepper.md
      - theory/meshes.md
      - theory/trust.md
      - theory/theorems.md
      - theory/constructions.md
      - theory/gadgets.md
      - theory/burgers.md
      - theory/burgers-variants.md
      - theory/steady.md
      - theory/iterative.md
      - theory/operators.md
      - theory/solvers.md
      - theory/rates.md
      - theory/corrections.md
  - Reference:
      - reference/index.md
      - reference/api.md
      - reference/data-files.md
      - reference/mesh-files.md
      - reference/model-file.md
      - reference/architecture.md
      - reference/adding-a-branch.md
      - reference/adding-a-node.md
      - reference/adding-a-construction.md
  - Figures: figures.md
  - Peers: peers.md
