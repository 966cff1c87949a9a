name: Release

on:
  push:
    tags: ["v*"]

jobs:
  build:
    strategy:
      matrix:
        # The oldest Ubuntu sets how old a C library the program runs on.
        os: [ubuntu-22.04, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: cargo build --release --locked --features cluster
      - name: Query the sample
        run: target/release/lakelens query 'SELECT count(*) FROM local.retail.purchases'
      - name: Pack
        run: |
          mkdir dist lakelens
          cp LICENSE README.md CHANGELOG.md lakelens/
          cp assets/fonts/LICENSE.md lakelens/font-licences.md
          archive="dist/lakelens-$GITHUB_REF_NAME-$RUNNER_OS-$RUNNER_ARCH"
          if [ "$RUNNER_OS" = Windows ]; then
            cp target/release/lakelens.exe lakelens/ && 7z a "$archive.zip" lakelens
          else
            cp target/release/lakelens lakelens/ && tar czf "$archive.tar.gz" lakelens
          fi
          if [ "$RUNNER_OS" = Linux ]; then (cd dist && ../packaging/deb ../target/release/lakelens); fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ./*
        env:
          GH_TOKEN: ${{ github.token }}
