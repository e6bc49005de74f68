# Every value of chart 0.2.0.
global: { team: platform }
enabled: true
image: { repository: ansible-watchdog, tag: "0.2.0", digest: "", pullPolicy: IfNotPresent }
sidecar:
  native: false
  settings:
    dryRun: true
    gracePeriod: 1m30s,k8s=2s
    restlessGracePeriod: 5m
    stacks: false
    kubeEvents: true
    interval: 1s
    excludeModule: [my_module]
    stallAfter: 5m,AWXBackup=2h
    abortAfter: 30m
    abortReason:
      - exit_hang
      - module_child
      - module_busy
      - module_lock
      - module_network
      - pipe_held
      - worker_lock
      - worker_child
      - worker_busy
      - worker_network
      - retrying
      - no_runner
      - no_worker
      - other
    logLevel: info
  port: 9742
  resources: { requests: { cpu: 10m, memory: 64Mi }, limits: { memory: 128Mi } }
  runAsUser: 1001
  runAsGroup: 0
  capabilities: { add: [SYS_PTRACE], drop: [ALL] }
injection: { enabled: true, namespaces: [operators], imagePullSecrets: [registry] }
eventsRole: { enabled: true, serviceAccounts: [operator, other/operator], namespaces: [prod], allNamespaces: false }
podMonitor: { enabled: true, labels: { release: prometheus }, namespaces: [operators], interval: 30s }
prometheusRule:
  enabled: true
  labels: { release: prometheus }
  alertLabels: { team: platform }
  runbookBaseUrl: https://example.com/watchdog
  alerts:
    AnsibleReconcileDeadlocked: { enabled: true, for: 1m, labels: { team: awx } }
    AnsibleReconcileStalled: { enabled: true, for: 1m, labels: { team: awx } }
    AnsibleReconcileFailing: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleReconcileLooping: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleOperatorStarved: { enabled: true, for: 1m, labels: { team: awx } }
    AnsibleOperatorOutOfMemory: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleModulesKilledOften: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleModuleHangNotCured: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleZombiesPilingUp: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleWatchdogBlind: { enabled: true, for: 1m, labels: { team: awx } }
    AnsibleWatchdogNotScanning: { enabled: true, for: 1m, labels: { team: awx }, threshold: 5 }
    AnsibleWatchdogDown: { enabled: true, for: 1m, labels: { team: awx } }
dashboard: { enabled: true, namespace: grafana, labels: { grafana_dashboard: "1" }, annotations: { folder: operators } }
