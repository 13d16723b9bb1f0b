# Add to .gitlab-ci.yml. In the project's CI/CD variables, set NPUQ_URL, NPUQ_TOKEN (masked) and NPUQ_SOURCE
# (where pip finds npuq: a git+https:// URL or a wheel).
npu-tests:
  image: python:3.12
  interruptible: true
  script:
    - pip install "$NPUQ_SOURCE"
    # `--device npu` never falls back to the emulator. It also fails if a kernel is 5% slower than on main, or takes
    # more on-chip memory.
    - npuq submit --pytest tests --device npu --strict --queue-timeout 1800 --junit npu.xml
      --baseline branch=main --fail-over latency=5 --fail-over memory=0
  artifacts:
    when: always
    reports:
      junit: npu.xml
