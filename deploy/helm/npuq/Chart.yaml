apiVersion: v2
name: npuq
description: A pool that compiles, verifies and profiles TileLang kernels on Ascend NPUs, or on an emulator
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
