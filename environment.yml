name: topdown
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint requirements.lock
      - --editable .[dev]
