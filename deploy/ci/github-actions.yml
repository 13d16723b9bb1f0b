# Copy to .github/workflows/npu.yml. In the repository's settings, set the variables NPUQ_URL and NPUQ_SOURCE
# (where pip finds npuq: a git+https:// URL or a wheel), and the secret NPUQ_TOKEN.
name: NPU tests
on: [push, pull_request]
concurrency:
  group: npu-${{ github.ref }}
  cancel-in-progress: true
jobs:
  npu:
    runs-on: ubuntu-latest # it must be able to reach the pool
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$NPUQ_SOURCE"
        env:
          NPUQ_SOURCE: ${{ vars.NPUQ_SOURCE }}
      # The emulator goes first: it finds races that a card lets through, and takes no card's time.
      # With exec, a cancelled run's signal reaches npuq, which cancels its jobs.
      - run: exec npuq submit --pytest tests --device emulator --strict --shards 2 --junit emulator.xml
        env:
          NPUQ_URL: ${{ vars.NPUQ_URL }}
          NPUQ_TOKEN: ${{ secrets.NPUQ_TOKEN }}
      # `--device npu` never falls back to the emulator, so leave this step out if the pool has no card.
      # It also fails if a kernel is 5% slower than on main, or takes more on-chip memory. Run it on main first.
      - run: >-
          exec npuq submit --pytest tests --device npu --strict --queue-timeout 1800 --junit npu.xml
          --baseline branch=main --fail-over latency=5 --fail-over memory=0
        env:
          NPUQ_URL: ${{ vars.NPUQ_URL }}
          NPUQ_TOKEN: ${{ secrets.NPUQ_TOKEN }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: npu-report
          path: |
            emulator.xml
            npu.xml
