apiVersion: v2
name: ansible-watchdog
description: Monitoring, injection and named templates for the ansible-watchdog sidecar
type: application
version: 0.4.0
appVersion: 0.4.0
keywords: [ansible, operator, prometheus, sidecar]
