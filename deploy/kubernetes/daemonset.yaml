# One daemon on each node. Replace REGISTRY and VERSION with those of your own image.
apiVersion: v1
kind: Namespace
metadata:
  name: loopscope
  labels:
    # The baseline standard allows neither hostPID nor these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: loopscope
  namespace: loopscope
  labels:
    app.kubernetes.io/name: loopscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: loopscope
  template:
    metadata:
      labels:
        app.kubernetes.io/name: loopscope
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        # That of the image: amd64 or arm64.
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: loopscope
          image: REGISTRY/loopscope:VERSION
          args:
            - daemon
            - --runtime=node
            - --listen=:9464
            - --record-dir=/var/lib/loopscope
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
          resources:
            requests:
              cpu: 50m
              memory: 192Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SETUID, SETGID, SYS_ADMIN]
            # The engines' profiles differ on bpf and perf_event_open, and keep a container from
            # reading the host's processes.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: recordings
              mountPath: /var/lib/loopscope
      volumes:
        # On the node, so that recordings outlast the pod.
        - name: recordings
          hostPath:
            path: /var/lib/loopscope
            type: DirectoryOrCreate
