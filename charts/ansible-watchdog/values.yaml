# Needed only where the sidecar renders: with injection, or in a parent chart.
image:
  # No image is published. Build one from the Dockerfile and push it to your registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:... Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

sidecar:
  # true: an init container with restartPolicy Always (Kubernetes 1.29 or later).
  # If its image cannot be pulled, the operator then does not start.
  native: false
  # Each becomes an ANSIBLE_WATCHDOG_* variable. One that is left out has the watchdog's own default.
  settings: {}
    # dryRun: true
    # gracePeriod: 30s,k8s=2s
    # restlessGracePeriod: 5m
    # stacks: false
    # kubeEvents: true
    # interval: 1s
    # excludeModule: [my_module]
    # stallAfter: 5m,AWXBackup=2h
    # abortAfter: 30m
    # abortReason: [worker_lock, no_worker]
    # logLevel: info
  port: 9742
  # The memory limit leaves room for "kubectl exec ... ansible-watchdog ps", a second Node process.
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 128Mi
  # Both must equal the operator's. The image runs as 1001:0, as the operator's does,
  # and OpenShift rejects a fixed user, so neither is set by default.
  # runAsUser: 1001
  # runAsGroup: 0
  # The default drops all. With runAsUser 0 it adds SYS_PTRACE, without which a root operator cannot be inspected.
  # capabilities: {drop: []}
# Adds the sidecar to new pods that have the label or annotation ansible-watchdog/inject: "true".
# Needs the MutatingAdmissionPolicy API.
injection:
  enabled: false
  # The default is the release's namespace.
  namespaces: []
  # Names of secrets in the pod's namespace, added to its imagePullSecrets.
  imagePullSecrets: []

# Lets the operator's service account create and patch Events, for sidecar.settings.kubeEvents.
eventsRole:
  enabled: false
  # Each is NAME in the release's namespace, or NAMESPACE/NAME.
  serviceAccounts: []
  # Where the custom resources are. The default is the release's namespace.
  # Events of cluster-scoped resources go to the namespace "default".
  namespaces: []
  # true: one ClusterRole in place of a Role in each namespace.
  allNamespaces: false

# Needs the Prometheus operator.
podMonitor:
  enabled: false
  # Labels that your Prometheus selects monitors by, such as release: kube-prometheus-stack.
  labels: {}
  # The default is wherever injection applies, or else the release's namespace.
  namespaces: []
  interval: 30s

# Needs the Prometheus operator. The rules cover every watchdog that Prometheus scrapes: enable them once.
prometheusRule:
  enabled: false
  # Labels that your Prometheus selects rules by.
  labels: {}
  # Labels for every alert.
  alertLabels: {}
  # Put before each alert's link, docs/runbook.md#section.
  runbookBaseUrl: ""
  # Changes to the rules in files/alerts.yaml, by name.
  alerts: {}
    # AnsibleReconcileFailing:
    #   threshold: 5
    #   for: 30m
    #   labels: {severity: critical}
    # AnsibleZombiesPilingUp:
    #   enabled: false
# A ConfigMap for Grafana's dashboard loader.
dashboard:
  enabled: false
  # The default is the release's namespace.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
