# Copy these jobs to .gitlab-ci.yml, and set the CI/CD variables LOOPSCOPE_REPOSITORY and
# LOOPSCOPE_COMMIT to the Git URL and the commit that you take loopscope from.
#
# The second job needs a Linux runner with the first one's CPU, x86-64 or arm64, whose kernel has BTF
# (/sys/kernel/btf/vmlinux). With the Docker executor, set `privileged = true` under [runners.docker]
# in its config.toml. Rootless Docker and user namespaces cannot trace.

build-loopscope:
  stage: build
  image: rust:1.95-bookworm
  cache:
    key: loopscope-$LOOPSCOPE_COMMIT
    paths: [.loopscope]
  script:
    - >
      test -x .loopscope/bin/loopscope ||
      cargo install loopscope --locked --root .loopscope
      --git "$LOOPSCOPE_REPOSITORY" --rev "$LOOPSCOPE_COMMIT"
  artifacts:
    paths: [.loopscope/bin/loopscope]
    expire_in: 1 day

event-loop:
  stage: test
  needs: [build-loopscope]
  image: node:22-bookworm
  # Whichever tag your privileged runners have.
  tags: [privileged]
  script:
    - npm ci
    - >
      .loopscope/bin/loopscope check --max-stall 100ms --timeout 10m
      --junit loopscope-junit.xml -- npm test
  artifacts:
    when: always
    reports:
      junit: loopscope-junit.xml
