# Writes the server's configuration and starts it, but never as a primary whose replicas have better data.
set -u
. "$CONFIG_DIR/shared.sh"
cd "$DATA_DIR" || exit 1
umask 027
conf=$RUN_DIR/server.conf

say() { echo "towline: $*"; }

# Prints those lines of its input that this server can start with: a stored setting may be another version's.
acceptable() {
  lines=$(cat)
  # If even no setting at all fails the trial, it is the trial that is at fault.
  if starts_with "$lines" || ! starts_with ""; then
    printf '%s\n' "$lines"
    return
  fi
  printf '%s\n' "$lines" | while IFS= read -r line; do
    if [ "${line%% *}" = appendonly ] || starts_with "$line"; then printf '%s\n' "$line"; else say "starting without $line" >&2; fi
  done
}

starts_with() {
  printf '%s\n' "$modules" "$1" "port 0" >"$RUN_DIR/trial.conf"
  (cd "$RUN_DIR" && "$product-server" "$RUN_DIR/trial.conf" 2>&1) | grep -q "not listen anywhere"
}

setting() {
  sed -n "s/^$1 \"\(.*\)\"\$/\1/p" "$RUN_DIR/settings.conf"
}

# Prints "ID HOST PORT" for each replica of this node, as far as it knew when it stopped.
replicas() {
  awk -v me="$my_id" '$4 == me {
    port = $2; sub(/@.*/, "", port); host = port; sub(/:[0-9]*$/, "", host); sub(/.*:/, "", port)
    if (match($2, /tls-port=[1-9][0-9]*/)) port = substr($2, RSTART + 9, RLENGTH - 9)
    if (host != "") print $1, host, port
  }' nodes.conf
}

# Prints "promoted", "silent", or "copy OFFSET ID HOST PORT" for each replica that bears on whether to start.
survey() {
  replicas | while read -r id host port; do
    info=$(printf '%s\n' "CLUSTER MYID" "INFO replication" "INFO keyspace" | ask "$host" "$port")
    case $info in
    "") echo silent && continue ;;
    "$id"*) ;;
    *) continue ;;
    esac
    down=$(field master_link_down_since_seconds "$info")
    if [ "$(field role "$info")" = master ]; then
      echo promoted
    elif [ "$own_data" = none ] && [ -n "$(field db0 "$info")" ]; then
      echo copy "$(field slave_repl_offset "$info")" "$id" "$host" "$port"
    elif [ "${down:-0}" -ge 0 ] && [ $(($(date +%s) - ${down:-0} + 2)) -ge "$last_write" ]; then
      echo copy "$(field slave_repl_offset "$info")" "$id" "$host" "$port"
    fi
  done
}

# Succeeds once a replica has taken over. This works while the operator is down.
hand_over() {
  began=$(date +%s) asked=""
  limit=$(($(setting cluster-node-timeout) / 1000 + 5))
  [ "$limit" -le 45 ] || limit=45
  while waited=$(($(date +%s) - began)) && [ "$waited" -le "$limit" ]; do
    found=$(survey)
    case $found in *promoted*) return 0 ;; esac
    best=$(printf '%s\n' "$found" | grep '^copy' | sort -k2,2n -k3,3 | tail -n 1)
    # A complete log is as good as any replica, so it is not worth a wait or a takeover.
    if [ "$own_data" = log ] && { [ -z "$best" ] || [ "$waited" -gt 3 ]; }; then return 1; fi
    [ -n "$found" ] || return 1
    if [ -n "$best" ]; then
      if [ "$waited" -gt 3 ]; then mode=TAKEOVER; else mode=FORCE; fi
      set -- $best
      if [ "$asked" != "$mode $3" ]; then
        say "asking the replica at $4 to take over ($mode): $(ask "$4" "$5" CLUSTER FAILOVER $mode)"
        asked="$mode $3"
      fi
    fi
    sleep 0.2
  done
  return 1
}

cp "$SECRET_DIR/operator-password" "$RUN_DIR/password.new" && mv -f "$RUN_DIR/password.new" "$RUN_DIR/password" || exit 1
use_password "$RUN_DIR/password"
replication_password=$(cat "$SECRET_DIR/replication-password")

# The Redis 8 image ships modules that its own entry point would load.
modules=$(for module in /usr/local/lib/"$product"/modules/*.so; do [ -x "$module" ] && echo "loadmodule $module"; done)
stored=$(cat "$CONFIG_DIR/settings.conf") || exit 1
printf '%s\n' "$stored" "${START_SETTINGS:-}" | acceptable >"$RUN_DIR/settings.conf" || exit 1

# A server loads only the file that `appendonly` names, and the mounted setting can lag behind the live one.
log="" own_data=none last_write=0
[ ! -f appendonlydir/appendonly.aof.manifest ] || log=appendonlydir/$(ls -t appendonlydir | head -n 1)
if [ "$(setting appendonly)" = no ]; then
  if [ "$EPHEMERAL" = yes ] || { [ -f dump.rdb ] && [ ! "$log" -nt dump.rdb ]; }; then log=""; fi
fi
if [ -n "$log" ]; then
  echo "appendonly yes" >>"$RUN_DIR/settings.conf"
  own_data=log last_write=$(date -r "$log" +%s)
elif [ "$EPHEMERAL" = no ] && [ -f dump.rdb ]; then
  own_data=snapshot last_write=$(date -r dump.rdb +%s)
  if [ "$(setting appendonly)" = yes ]; then
    cp dump.rdb appendonly.aof.new && mv appendonly.aof.new appendonly.aof || exit 1
  fi
fi

# Replicas may log in only if copying this server cannot wipe them. Otherwise the operator decides.
feed=off
set -f
set -- $(grep myself nodes.conf 2>/dev/null)
case ${3:-} in
*slave*) feed=on ;;
*master*)
  my_id=$1
  if [ $# -gt 8 ] && { hand_over || [ "$own_data" != none ]; }; then feed=on; fi
  ;;
esac

{
  printf '%s\n' "$modules"
  echo "maxmemory $((MEMORY_LIMIT * $(cat "$CONFIG_DIR/memory-percent") / 100))"
  cat "$RUN_DIR/settings.conf" "$SECRET_DIR/users.conf"
  echo "user towline-operator on >$REDISCLI_AUTH ~* &* +@all"
  echo "user towline-shard-$SHARD $feed >$replication_password +psync +sync +replconf +ping"
  echo "masteruser towline-shard-$SHARD"
  echo "masterauth $replication_password"
  echo "pidfile \"$RUN_DIR/$POD_NAME.pid\""
  printf '%s\n' "protected-mode no" "cluster-enabled yes" "cluster-config-file nodes.conf"
  printf '%s\n' "cluster-allow-replica-migration no" "cluster-migration-barrier 10"
  echo "cluster-announce-ip $POD_IP"
  if [ -f "$CONFIG_DIR/announce-$POD_NAME" ]; then
    sed "s/POD_IP/$POD_IP/; s/HOST_IP/$HOST_IP/" "$CONFIG_DIR/announce-$POD_NAME"
  fi
  if [ "$TLS" = yes ]; then
    certificate_sum >"$RUN_DIR/certificate.sum"
    printf '%s\n' "port 0" "tls-port $PORT" "tls-cluster yes" "tls-replication yes" "tls-auth-clients no"
    echo "tls-cert-file \"$SECRET_DIR/tls.crt\""
    echo "tls-key-file \"$SECRET_DIR/tls.key\""
    echo "tls-ca-cert-file \"$SECRET_DIR/ca.crt\""
  else
    echo "port $PORT"
  fi
} >"$conf" || exit 1

unset REDISCLI_AUTH VALKEYCLI_AUTH
exec "$product-server" "$conf"
