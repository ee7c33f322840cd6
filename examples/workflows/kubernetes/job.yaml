# Searches in eight shards. Fill in the places marked CHANGE, and start it with `kubectl create -f job.yaml`.
# When it has ended, add what it found to your checkout: canaryfuzz merge VOLUME/shards/JOB/*
apiVersion: batch/v1
kind: Job
metadata:
  generateName: canaryfuzz-
spec:
  completionMode: Indexed
  completions: 8 # Keep SHARDS the same.
  parallelism: 8
  # A shard that is evicted or inconclusive starts again, and resumes within the same caps.
  backoffLimitPerIndex: 2
  podFailurePolicy:
    rules:
      - action: FailJob # Wrong usage or configuration, which no retry mends.
        onExitCodes: { operator: In, values: [2] }
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: search
          image: registry.example/canaryfuzz # CHANGE: an image built from canaryfuzz's Dockerfile.
          command: [sh, -ec]
          args:
            - |
              shard=$(expr "$JOB_COMPLETION_INDEX" + 1)
              dir="$VOLUME/shards/$JOB/$shard"
              if [ ! -d "$dir" ]; then
                mkdir -p "$dir.partial"
                cp -R "$VOLUME/workspace/." "$dir.partial"
                rm -rf "$dir.partial/.canaryfuzz"
                mv "$dir.partial" "$dir"
              fi
              exec canaryfuzz run --dir "$dir" --shard "$shard/$SHARDS" --resume --max-calls 300 --max-time 3000
          env:
            - { name: SHARDS, value: "8" }
            - { name: VOLUME, value: /volume }
            - name: JOB
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" }
          envFrom:
            - secretRef: { name: canaryfuzz, optional: true } # The keys that canaryfuzz.toml names.
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: volume, mountPath: /volume }
      volumes:
        # CHANGE: a ReadWriteMany claim with working file locks. Its workspace/ holds canaryfuzz.toml, seeds/ and findings/.
        - name: volume
          persistentVolumeClaim: { claimName: canaryfuzz }
