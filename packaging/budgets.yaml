# The disruption budgets of resizelet-scheduler: PodDisruptionBudget manifests, as items or as further documents.
# After a change, run: systemctl reload resizelet-scheduler
apiVersion: v1
kind: List
items: []
