name: Windows installer

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  app:
    runs-on: windows-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: python dev.py package
      - run: .venv\Scripts\python packaging\check.py
      - uses: actions/upload-artifact@v4
        with:
          name: app
          path: dist/windows/ctviewer
          include-hidden-files: true
  installer:
    needs: app
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: app
          path: dist/windows/ctviewer
      - run: sudo apt-get update && sudo apt-get install -y wixl osslsigncode python3-pefile
      - env:
          SIGN_COMMAND: ${{ secrets.SIGN_COMMAND }}
        run: python3 packaging/msi.py "--sign=$SIGN_COMMAND"
      - uses: actions/upload-artifact@v4
        with:
          name: ctviewer-windows
          path: |
            dist/*.msi
            dist/SHA256SUMS
