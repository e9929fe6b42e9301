# Needs two repository secrets: PYPI_API_TOKEN, and HF_TOKEN with write access for the owner.
name: Release

on:
  workflow_dispatch:
    inputs:
      owner:
        description: The Hugging Face user or organisation to publish the agents under
        required: true

permissions:
  contents: read

jobs:
  tests:
    uses: ./.github/workflows/tests.yml

  # Last, because a release on PyPI cannot be replaced.
  pypi:
    needs: hub
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install build && python -m build
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          password: ${{ secrets.PYPI_API_TOKEN }}
          attestations: false

  hub:
    needs: tests
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install .
      - run: asteroid-dodge publish --owner "$OWNER" --overwrite # agents may have been retrained since the last release
        env:
          OWNER: ${{ inputs.owner }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
