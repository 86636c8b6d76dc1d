-- The work queue. Each operation is one atomic step.
--
-- An item, "line|key", is one task's job on one key; a line is "queue|task|patience|scope". An item waits in its line,
-- is sent in a message, runs under the lease "scope|key", and may then wait on a timer. One that is wanted while its
-- lease is held is parked, with its causes, until the lease is released.

local LEASE_MS, WINDOW, BATCH, BATCH_MS = 6000, 4, 32, 1000
local LOST_MS, STALLED_MS = 2000, 500
local BACKOFF_MS, MAX_BACKOFF_MS = 50, 300000
local INTERRUPTED = 'its worker died, stalled or ran out of time'

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local ops, touched, sent, earliest = {}, {}, 0, false

local function parts(item)
  local queue, task, patience, scope, key = string.match(item, '^([^|]*)|([^|]*)|([^|]*)|([^|]*)|(.*)$')
  return queue .. '|' .. task .. '|' .. patience .. '|' .. scope, key, scope .. '|' .. key, queue, tonumber(patience)
end

local function tally(name, item)
  call('HINCRBY', 'tl:tally', name .. '|' .. string.match(item, '|([^|]*)'), 1)
end

local function set_timer(item, delay)
  call('ZADD', 'tl:timers', 'LT', now + delay, item)
  earliest = math.min(earliest or delay, delay)
end

-- Priority is a head start in time: an item lets fresher work pass for `patience` ms, so nothing starves.
-- One that has already had its turn comes back with the time at which it is `due`, and does not wait again.
local function add(item, patience, cause, due)
  if call('HEXISTS', 'tl:sent', item) == 1 then return end
  local line, key, lease, queue, own = parts(item)
  if call('HEXISTS', 'tl:leases', lease) == 1 then
    local causes = call('HGET', 'tl:parked:' .. lease, item) or ''
    causes = (cause and causes ~= '*' and #causes < 8192) and causes .. cause .. ' ' or '*'
    call('HSET', 'tl:parked:' .. lease, item, causes)
  else
    call('ZADD', 'tl:ready:' .. line, 'LT', due or now + math.max(own, patience), key)
    call('SADD', 'tl:lines', line)
    if call('HSETNX', 'tl:since', item, now) == 1 then tally('adds', item) end
    touched[queue] = true
  end
end

-- `own` holds the writes of the run that is ending, which need not wake the item that made them.
local function release(lease, item, own)
  call('HDEL', 'tl:leases', lease)
  call('ZREM', 'tl:expiry', lease)
  local parked = call('HGETALL', 'tl:parked:' .. lease)
  if #parked > 0 then call('DEL', 'tl:parked:' .. lease) end
  for i = 1, #parked, 2 do
    local wanted = parked[i] ~= item
    for cause in string.gmatch(parked[i + 1], '%S+') do wanted = wanted or not own[cause] end
    if wanted then add(parked[i], 0) end
  end
end

local function fail(item, error, terminal, quiet, jitter)
  local last = call('HGET', 'tl:failing', item)
  last = last and cjson.decode(last) or {attempts = 0, quiet = true, since = now}
  local record = {attempts = last.attempts + 1, since = last.since, error = error, quiet = quiet and last.quiet}
  if not terminal then
    local delay = math.floor(math.min(BACKOFF_MS * 2 ^ math.min(last.attempts, 20), MAX_BACKOFF_MS) * jitter)
    set_timer(item, delay)
    record.retry = now + delay
    tally('retries', item)
  end
  call('HSET', 'tl:failing', item, cjson.encode(record))
end

-- Messages are made late and few, so that a backlog stays here, where it collapses and keeps its priorities.
local function dispatch(queue, seed)
  while call('SCARD', 'tl:unstarted:' .. queue) < WINDOW do
    local line, first
    for _, candidate in ipairs(call('SMEMBERS', 'tl:lines')) do
      if string.match(candidate, '^[^|]*') == queue then
        local head = tonumber(call('ZRANGE', 'tl:ready:' .. candidate, 0, 0, 'WITHSCORES')[2])
        if not head then
          call('SREM', 'tl:lines', candidate)
        elseif not first or head < first then
          line, first = candidate, head
        end
      end
    end
    if not line then return end
    local pace = tonumber(call('HGET', 'tl:pace', line)) or BATCH_MS
    local alike = call('ZCOUNT', 'tl:ready:' .. line, '-inf', math.max(now, first + 60000))
    local share = math.ceil(alike / math.max(8, call('HLEN', 'tl:leases')))
    local size = math.max(1, math.min(BATCH, share, math.floor(BATCH_MS / math.max(pace, 1))))
    local popped, keys = call('ZPOPMIN', 'tl:ready:' .. line, size), {}
    sent = sent + 1
    local id = 'tl-' .. seed .. string.format('%04x', sent)
    for i = 1, #popped, 2 do
      keys[#keys + 1] = popped[i]
      call('HSET', 'tl:sent', line .. '|' .. popped[i], id)
    end
    call('HSET', 'tl:messages', id, cjson.encode({queue = queue, line = line, keys = keys, due = first}))
    call('ZADD', 'tl:deadlines', now + LOST_MS, id)
    call('SADD', 'tl:unstarted:' .. queue, id)
    send(queue, string.match(line, '|([^|]*)'), id, keys)
  end
end

-- Ends a message. Keys that it did not get to go back in line, at once or after `delay`.
local function close(id, delay)
  local message = call('HGET', 'tl:messages', id)
  call('ZREM', 'tl:deadlines', id)
  if not message then return end
  message = cjson.decode(message)
  call('HDEL', 'tl:messages', id)
  call('SREM', 'tl:unstarted:' .. message.queue, id)
  touched[message.queue] = true
  for _, key in ipairs(message.keys) do
    local item = message.line .. '|' .. key
    if call('HGET', 'tl:sent', item) == id then
      call('HDEL', 'tl:sent', item)
      if delay then set_timer(item, delay) else add(item, 0, nil, message.due) end
    end
  end
end

function ops.add(a)
  for _, item in ipairs(a.items) do
    if a.delay > 0 then set_timer(item, a.delay) else add(item, a.patience) end
  end
end

function ops.postpone(a)
  close(a.message, a.delay)
end

local function claim(a, item)
  local line, key, lease = parts(item)
  local sender = call('HGET', 'tl:sent', item)
  -- So a message of ours that is repeated, or was given up for lost, runs nothing twice.
  if string.sub(a.message, 1, 3) == 'tl-' and sender ~= a.message then return 'moved' end
  if sender then call('HDEL', 'tl:sent', item) end
  if call('HEXISTS', 'tl:leases', lease) == 1 then
    add(item, 0)
    return 'parked'
  end
  call('HSET', 'tl:leases', lease, a.token .. '|' .. item)
  call('ZADD', 'tl:expiry', now + LEASE_MS, lease)
  call('ZREM', 'tl:ready:' .. line, key)
  call('ZREM', 'tl:timers', item)
  local since = call('HGET', 'tl:since', item)
  call('HDEL', 'tl:since', item)
  return 'claimed', call('HGET', 'tl:failing', item), now - (since or now)
end

local function finish(a, run)
  local line, _, lease = parts(run.item)
  if call('HGET', 'tl:leases', lease) ~= a.token .. '|' .. run.item then return end
  local own = {}
  for _, write in ipairs(run.writes) do own[write] = true end
  release(lease, run.item, own)
  if run.error then
    fail(run.item, run.error, run.terminal, run.quiet, run.jitter)
  else
    call('HDEL', 'tl:failing', run.item)
    if run.after then set_timer(run.item, run.after) end
  end
  if run.links then ops.keep_links(run.item, run.links) end
  for _, follow in ipairs(run.follow) do ops.add(follow) end
  local pace = tonumber(call('HGET', 'tl:pace', line)) or run.ms
  call('HSET', 'tl:pace', line, pace * 0.8 + run.ms * 0.2)
  call('PUBLISH', 'tl:runs:' .. run.item, run.report)
  if run.forget then
    call('DEL', 'tl:history:' .. lease)
    for _, item in ipairs(run.forget) do
      call('HDEL', 'tl:failing', item)
      call('ZREM', 'tl:timers', item)
      ops.keep_links(item, {})
    end
  elseif run.notable then
    call('LPUSH', 'tl:history:' .. lease, run.report)
    call('LTRIM', 'tl:history:' .. lease, 0, 9)
    call('EXPIRE', 'tl:history:' .. lease, 3600)
  end
end

-- One step through a message: finish the key that has run, if any, and claim the next, if any.
function ops.step(a)
  if a.finish then finish(a, a.finish) end
  if not a.claim then return close(a.message) end
  local _, _, _, queue = parts(a.claim)
  if call('SREM', 'tl:unstarted:' .. queue, a.message) == 1 then touched[queue] = true end
  call('ZADD', 'tl:deadlines', 'XX', now + STALLED_MS, a.message)
  if a.more then earliest = math.min(earliest or STALLED_MS, STALLED_MS) end
  local state, failing, waited = claim(a, a.claim)
  return {state, failing or '', now, waited or 0}
end

-- A worker's sign of life, which also clears out those that have stopped giving one.
function ops.hello(a)
  a.state['until'] = now + LEASE_MS
  call('HSET', 'tl:workers', a.name, cjson.encode(a.state))
  local other = call('HRANDFIELD', 'tl:workers', 1, 'WITHVALUES')
  if cjson.decode(other[2])['until'] < now then call('HDEL', 'tl:workers', other[1]) end
end

function ops.tally(a)
  for series, amount in pairs(a) do call('HINCRBYFLOAT', 'tl:tally', series, amount) end
end

function ops.holder(a)
  return call('HGET', 'tl:leases', a.lease)
end

function ops.renew(a)
  local held = {}
  for i, holder in ipairs(a.holders) do
    local _, _, lease = parts(string.match(holder, '|(.*)'))
    held[i] = call('HGET', 'tl:leases', lease) == holder and 1 or 0
    if held[i] == 1 then call('ZADD', 'tl:expiry', now + LEASE_MS, lease) end
  end
  return held
end

-- Fires timers, and takes work back from dead workers, lost messages and messages stuck behind a slow key.
function ops.sweep(a)
  for _, item in ipairs(call('ZRANGE', 'tl:timers', '-inf', now, 'BYSCORE', 'LIMIT', 0, 1000)) do
    call('ZREM', 'tl:timers', item)
    local interrupted = string.find(call('HGET', 'tl:failing', item) or '', INTERRUPTED, 1, true)
    add(item, 0, nil, interrupted and now)
  end
  for _, lease in ipairs(call('ZRANGE', 'tl:expiry', '-inf', now, 'BYSCORE')) do
    local item = string.match(call('HGET', 'tl:leases', lease) or '', '|(.*)')
    release(lease, false, {})
    if item then
      fail(item, INTERRUPTED, false, false, 1)
      tally('timeouts', item)
    end
  end
  local waiting = {}
  for _, id in ipairs(call('ZRANGE', 'tl:deadlines', '-inf', now, 'BYSCORE')) do
    local queue = cjson.decode(call('HGET', 'tl:messages', id) or '{"queue":""}').queue
    waiting[queue] = waiting[queue] or table.concat(call('LRANGE', queue, 0, 999))
    if string.find(waiting[queue], id, 1, true) then call('ZADD', 'tl:deadlines', now + LOST_MS, id) else close(id) end
  end
  for _, queue in ipairs(a.queues) do touched[queue] = true end
  for _, schedule in ipairs({'tl:timers', 'tl:deadlines'}) do
    local due = tonumber(call('ZRANGE', schedule, 0, 0, 'WITHSCORES')[2])
    if due then earliest = math.min(earliest or math.huge, math.max(due - now, 0)) end
  end
end
