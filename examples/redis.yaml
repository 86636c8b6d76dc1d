# A cluster of three shards with a replica each, and a user that may touch only the keys under "shop:".
apiVersion: redis.towline.dev/v1alpha1
kind: RedisCluster
metadata: {name: cache}
spec:
  shards: 3
  replicasPerShard: 1
  storage: {size: 5Gi}
  config:
    maxmemory-policy: allkeys-lru
    timeout: 300
---
# It waits for its Secret: kubectl create secret generic shop-password --from-file=password=<file>
apiVersion: redis.towline.dev/v1alpha1
kind: RedisUser
metadata: {name: shop}
spec:
  clusterName: cache
  username: shop
  passwordSecrets: [shop-password]
  aclRules: +@read +@write -@dangerous ~shop:*
