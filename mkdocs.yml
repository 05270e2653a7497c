site_name: FedWild
site_description: Federated computer vision for hospitals and camera fleets
strict: true
use_directory_urls: false # so that the built pages also open from a folder
theme:
  name: readthedocs
  highlightjs: false # it would load a script from another host
exclude_docs: |
  *.py
  *.yaml
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Tutorials:
      - tutorials/classify.md
      - tutorials/segment.md
      - tutorials/deploy.md
  - How to:
      - how-to/install.md
      - how-to/prepare-data.md
      - how-to/boxes-and-masks.md
      - how-to/volumes.md
      - how-to/train.md
      - how-to/read-results.md
      - how-to/use-a-model.md
      - how-to/compare-settings.md
      - how-to/monitor.md
      - how-to/add-privacy.md
      - how-to/special-cases.md
      - how-to/operate-a-server.md
      - how-to/run-a-site.md
      - how-to/extend.md
      - how-to/contribute.md
  - Background:
      - how-it-works.md
      - security.md
      - results.md
      - methods.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/recipes.md
      - reference/method-gains.md
      - reference/method-cards.md
      - reference/tasks.md
      - reference/data.md
      - reference/images.md
      - reference/annotations.md
      - reference/privacy.md
      - reference/summary.md
      - reference/python.md
