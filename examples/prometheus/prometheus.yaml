# Configuration for a Prometheus that runs in the cluster without the Prometheus operator.
# Its service account must be allowed to list pods.
rule_files:
  # Copy alerts.yaml from charts/ansible-watchdog/files.
  - alerts.yaml

scrape_configs:
  - job_name: ansible-watchdog
    scrape_interval: 30s
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
        regex: ansible-watchdog;watchdog
      - action: drop
        source_labels: [__meta_kubernetes_pod_phase]
        regex: Failed|Succeeded
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
