# Add to .gitlab-ci.yml. In the project's CI/CD variables, set NPUQ_URL, NPUQ_TOKEN (masked) and NPUQ_SOURCE
# (where pip finds npuq: a git+https:// URL or a wheel).
npu-tests:
  image: python:3.12
  interruptible: true
  script:
    - pip install "$NPUQ_SOURCE"
    # The emulator goes first: it finds races that a card lets through, and takes no card's time.
    - npuq submit --pytest tests --device emulator --strict --shards 2 --junit emulator.xml
    # `--device npu` never falls back to the emulator, so leave this step out if the pool has no card.
    # It also fails if a kernel is 5% slower than on main, or takes more on-chip memory. Run it on main first.
    - npuq submit --pytest tests --device npu --strict --queue-timeout 1800 --junit npu.xml
      --baseline branch=main --fail-over latency=5 --fail-over memory=0
  artifacts:
    when: always
    reports:
      junit: [emulator.xml, npu.xml]
