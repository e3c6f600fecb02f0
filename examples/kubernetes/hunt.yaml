# A hunt in four shards. See docs/reference/hunting.md for the image, the volume and the rights that it needs.
apiVersion: batch/v1
kind: Job
metadata:
  name: hunt
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 1
  # A verdict is final: only a shard that could not run, or was evicted, is restarted.
  podFailurePolicy:
    rules:
      - action: FailIndex
        onExitCodes: { operator: In, values: [1, 2, 3] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostUsers: false # an unmasked /proc requires it
      containers:
        - name: hunt
          image: dethrone # docker/Dockerfile, with your workload and its programs added
          # With no --jobs, a hunt would use all of the node's spare capacity. Each shard exits with 3 if the budget
          # is too short for its share of the built-in rounds.
          args: [hunt, raft, --budget, 5m, --jobs, "8", --shard, $(JOB_COMPLETION_INDEX)/4, --hunt-id, $(JOB), --results, /work/results/$(JOB)]
          env:
            # Each Job has its own id and directory, so that shards of an earlier Job are not joined with these.
            - name: JOB
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']" }
          resources:
            requests: { cpu: "2", memory: 2Gi }
          # The sandbox needs these settings to make namespaces and mount a fresh /proc.
          securityContext:
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            procMount: Unmasked
          volumeMounts:
            - { name: results, mountPath: /work }
      volumes:
        - name: results
          persistentVolumeClaim: { claimName: hunt-results }
