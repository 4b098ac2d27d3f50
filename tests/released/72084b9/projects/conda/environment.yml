name: app
channels: [pytorch, nvidia, conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.14
  - pytorch-cuda=12.1
  - jq=1.7
  - pip
  - pip:
      - alpha>=1.0
