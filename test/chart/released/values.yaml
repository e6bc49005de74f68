# Every value of chart 0.1.0.
enabled: true
image: { repository: ansible-watchdog, tag: "0.1.0", digest: "", pullPolicy: IfNotPresent }
sidecar:
  native: false
  settings:
    dryRun: true
    gracePeriod: 1m30s
    interval: 1s
    excludeModule: [my_module]
    stallAfter: 5m,AWXBackup=2h
    abortAfter: 30m
    abortReason:
      [exit_hang, module_child, module_busy, module_lock, module_network, pipe_held, worker_lock, no_worker, other]
    logLevel: info
  port: 9742
  resources: { requests: { cpu: 10m, memory: 64Mi }, limits: { memory: 128Mi } }
  runAsUser: 1001
  runAsGroup: 0
injection: { enabled: true, namespaces: [operators], imagePullSecrets: [registry] }
podMonitor: { enabled: true, labels: { release: prometheus }, namespaces: [operators], interval: 30s }
prometheusRule:
  enabled: true
  labels: { release: prometheus }
  alertLabels: { team: platform }
  runbookBaseUrl: https://example.com/watchdog
  alerts:
    AnsibleReconcileDeadlocked: { for: 1m }
    AnsibleReconcileStalled: { labels: { severity: critical } }
    AnsibleReconcileFailing: { threshold: 5 }
    AnsibleModulesKilledOften: { threshold: 5 }
    AnsibleModuleHangNotCured: { threshold: 1 }
    AnsibleZombiesPilingUp: { threshold: 5 }
    AnsibleWatchdogBlind: { enabled: false }
    AnsibleWatchdogNotScanning: { threshold: 60 }
    AnsibleWatchdogDown: { enabled: true }
dashboard: { enabled: true, namespace: grafana, labels: { grafana_dashboard: "1" }, annotations: { folder: operators } }
