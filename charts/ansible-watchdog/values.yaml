# The sidecar's image. It is needed only with injection, or when a parent chart includes the sidecar.
image:
  # No image is published. Build one from the Dockerfile and push it to your registry.
  repository: ""
  # The default tag is the chart's appVersion.
  tag: ""
  # A digest (sha256:...) is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent

sidecar:
  # Set native to true to run the sidecar as an init container with restartPolicy Always (Kubernetes 1.29 or later).
  # The operator then does not start until the sidecar's image has been pulled.
  native: false
  # Each setting becomes an ANSIBLE_WATCHDOG_* variable. A setting that is left out has the watchdog's own default.
  settings: {}
    # dryRun: true
    # gracePeriod: 30s,k8s=2s
    # restlessGracePeriod: 5m
    # stacks: false
    # kubeEvents: true
    # operatorMetrics: https://127.0.0.1:8443/metrics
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
  # The sidecar must run with the same user and group as the operator. Neither is set by default, because both
  # images run as 1001:0 and OpenShift's restricted SCCs reject a fixed user.
  # runAsUser: 1001
  # runAsGroup: 0
  # By default the sidecar drops all capabilities. With runAsUser 0 it adds SYS_PTRACE, to inspect a root operator.
  # capabilities: {drop: []}
  # Set omitSeccompProfile to true on OpenShift, whose anyuid SCC refuses a container that names a seccomp profile.
  # The sidecar then has the pod's profile, if there is one, instead of RuntimeDefault.
  omitSeccompProfile: false

# Injection adds the sidecar to new pods that have the label or annotation ansible-watchdog/inject: "true".
# The cluster must serve the MutatingAdmissionPolicy API.
injection:
  enabled: false
  # The namespaces whose pods can get the sidecar. The default is the release's namespace.
  namespaces: []
  # Secrets to add to the pod's imagePullSecrets. They must exist in the pod's namespace.
  imagePullSecrets: []

# A Role that lets the operator's service account create and patch Events, which sidecar.settings.kubeEvents needs.
eventsRole:
  enabled: false
  # The service accounts that get the Role. Write NAME for an account in the release's namespace, or NAMESPACE/NAME.
  serviceAccounts: []
  # The namespaces of the custom resources. The default is the release's namespace.
  # Events of cluster-scoped resources go to the namespace "default".
  namespaces: []
  # Set allNamespaces to true to create one ClusterRole instead of a Role in each namespace.
  allNamespaces: false

# A ClusterRole that lets the operator's service account get the URL /metrics. The sidecar needs it only if the
# operator runs with --metrics-require-rbac. Set sidecar.settings.operatorMetrics too.
metricsRole:
  enabled: false
  # The service accounts that get the role. Write NAME for an account in the release's namespace, or NAMESPACE/NAME.
  serviceAccounts: []

# A PodMonitor that makes Prometheus scrape the sidecars. It needs the Prometheus operator.
podMonitor:
  enabled: false
  # Labels that your Prometheus selects monitors by, such as release: kube-prometheus-stack.
  labels: {}
  # The namespaces to scrape. The default is injection.namespaces, or else the release's namespace.
  namespaces: []
  interval: 30s

# A PrometheusRule with the alerts. It needs the Prometheus operator.
# The alerts cover every watchdog that Prometheus scrapes, so enable them in one release only.
prometheusRule:
  enabled: false
  # Labels that your Prometheus selects rules by.
  labels: {}
  # Labels to add to every alert.
  alertLabels: {}
  # The URL to put before each alert's runbook link, which is a path such as docs/runbook.md#ansiblereconcilestalled
  runbookBaseUrl: ""
  # Changes to the rules in files/alerts.yaml, by alert name.
  alerts: {}
    # AnsibleReconcileFailing:
    #   threshold: 5
    #   for: 30m
    #   labels: {severity: critical}
    # AnsibleZombiesPilingUp:
    #   enabled: false
# A ConfigMap with the Grafana dashboard, for Grafana's dashboard loader to find.
dashboard:
  enabled: false
  # The ConfigMap's namespace. The default is the release's namespace.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
