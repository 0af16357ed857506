version: v2
modules:
- path: proto
