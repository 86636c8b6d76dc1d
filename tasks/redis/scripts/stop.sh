# The preStop hook: a primary that is evicted or deleted first hands its slots to a synced replica.
. "$CONFIG_DIR/shared.sh"
use_password "$RUN_DIR/password"

began=$(date +%s) asked=""
while [ $(($(date +%s) - began)) -lt 240 ]; do
  nodes=$(ask "$POD_IP" "$PORT" CLUSTER NODES)
  my_id=$(printf '%s\n' "$nodes" | awk '$3 ~ /myself,master/ && NF > 8 { print $1 }')
  [ -n "$my_id" ] || exit 0
  [ "$(field connected_slaves "$(ask "$POD_IP" "$PORT" INFO replication)")" -gt 0 ] || exit 0
  if [ -n "$asked" ]; then
    # The servers give up on a failover after five seconds.
    [ $(($(date +%s) - asked)) -le 6 ] || exit 0
    sleep 0.1
    continue
  fi
  best=$(printf '%s\n' "$nodes" | awk -v me="$my_id" '$4 == me && $3 !~ /fail/ {
    port = $2; sub(/@.*/, "", port); host = port; sub(/:[0-9]*$/, "", host); sub(/.*:/, "", port); print host, port
  }' | while read -r host port; do
    info=$(ask "$host" "$port" INFO replication)
    [ "$(field master_link_status "$info")" = up ] && echo "$(field slave_repl_offset "$info") $host $port"
  done | sort -n | tail -n 1)
  if [ -n "$best" ]; then
    set -- $best
    ask "$2" "$3" CLUSTER FAILOVER
    asked=$(date +%s)
  else
    # A replica is connected and still copying. It is worth the wait: it may soon be the only copy.
    sleep 1
  fi
done
