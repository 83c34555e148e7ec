apiVersion: v2
name: uace
description: Tells which concepts an image classifier relies on, and how sure that is
type: application
version: 0.2.0
kubeVersion: ">=1.27.0-0"
