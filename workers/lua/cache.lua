-- The object cache. Each watch fills one store; "tl:streams:<cluster and kind>" says what each store covers.
-- The stores count only while "tl:session" exists, which is while a leading watcher keeps them fresh.

local GONE_MS = 30000

local function version(text)
  return tonumber(text) or 0
end

local function entry(store, key)
  local meta = call('HGET', 'tl:meta:' .. store, key)
  return meta and cjson.decode(meta)
end

local function reindex(store, key, old, new)
  local keep = {}
  for _, term in ipairs(new) do keep[term] = true end
  for _, term in ipairs(old and old.terms or {}) do
    if keep[term] then keep[term] = nil else call('ZREM', 'tl:index:' .. store, term .. '\0' .. key) end
  end
  for term in pairs(keep) do call('ZADD', 'tl:index:' .. store, 0, term .. '\0' .. key) end
end

local function put(store, key, old, meta, json)
  reindex(store, key, old, meta.terms)
  call('HSET', 'tl:meta:' .. store, key, cjson.encode(meta))
  call('HSET', 'tl:objects:' .. store, key, json)
end

local function remove(store, key, old)
  reindex(store, key, old, {})
  call('HDEL', 'tl:meta:' .. store, key)
  call('HDEL', 'tl:objects:' .. store, key)
end

local function covers(labels, wanted)
  for name, value in pairs(wanted) do
    if labels[name] == nil or (value ~= cjson.null and labels[name] ~= value) then return false end
  end
  return true
end

local function streams(source, namespace)
  local found = {}
  if call('EXISTS', 'tl:session') == 0 then return found end
  local all = call('HGETALL', 'tl:streams:' .. source)
  for i = 1, #all, 2 do
    local stream = cjson.decode(all[i + 1])
    if stream.namespace == '' or stream.namespace == namespace then found[all[i]] = stream end
  end
  return found
end

-- The object's JSON; 0 if it certainly does not exist; nothing if the cache cannot tell.
function ops.get(a)
  if a.link then ops.link(a.link) end
  local answer, newest
  for store, stream in pairs(streams(a.source, a.namespace)) do
    if stream.state == 'ready' then
      local json = call('HGET', 'tl:objects:' .. store, a.key)
      if json and not newest then
        answer, newest = json, store
      elseif json then
        local here, there = entry(store, a.key), entry(newest, a.key)
        if version(here.rv) > version(there.rv) then answer, newest = json, store end
      elseif not answer and covers(a.labels, stream.labels) then
        answer = 0
      end
    end
  end
  return answer
end

-- The objects (or only keys) under the narrowest of the terms; 0 while a store is filling; nothing if none covers it.
function ops.list(a)
  local filling
  for store, stream in pairs(streams(a.source, a.namespace)) do
    if covers(a.labels, stream.labels) and (not a.index or stream.indexes[a.index]) then
      if stream.state == 'ready' then
        local best, fewest
        for _, term in ipairs(a.terms) do
          local count = call('ZLEXCOUNT', 'tl:index:' .. store, '[' .. term .. '\0', '(' .. term .. '\1')
          if not best or count < fewest then best, fewest = term, count end
        end
        if not best then return call(a.keys and 'HKEYS' or 'HVALS', 'tl:objects:' .. store) end
        local found = call('ZRANGE', 'tl:index:' .. store, '[' .. best .. '\0', '(' .. best .. '\1', 'BYLEX')
        for i, member in ipairs(found) do
          local key = string.sub(member, #best + 2)
          found[i] = a.keys and key or call('HGET', 'tl:objects:' .. store, key)
        end
        return found
      end
      filling = filling or (stream.state == 'listing' and 0)
    end
  end
  return filling
end

-- A worker's write, stored unless the watcher has already passed it.
function ops.wrote(a, json)
  for store, stream in pairs(streams(a.source, a.namespace)) do
    local old = entry(store, a.key)
    if a.gone then
      if old and old.uid == a.uid then
        remove(store, a.key, old)
        call('HSET', 'tl:meta:' .. store, a.key, cjson.encode({rv = old.rv, uid = a.uid, gone = now + GONE_MS}))
      end
    elseif version(a.rv) > math.max(version(call('HGET', 'tl:positions', store)), old and version(old.rv) or 0)
        and covers(a.labels, stream.labels) then
      -- This worker may not know every index; entries of the others stand until the watcher's turn.
      local terms = {unpack(a.terms)}
      for _, term in ipairs(old and old.terms or {}) do
        local index = string.match(term, '^i:([^=]*)=')
        if index and not a.indexes[index] then terms[#terms + 1] = term end
      end
      -- The watcher may be several writes behind, so remember each one that it has yet to see.
      local writers = old and old.writers or {}
      writers[a.rv] = a.item
      put(store, a.key, old, {rv = a.rv, uid = a.uid, terms = terms, writers = writers}, json)
    end
  end
end

local function leading(a)
  return call('GET', 'tl:session') == a.session
end

local function clear(store)
  for _, part in ipairs({'objects', 'meta', 'marks', 'index', 'unseen'}) do call('UNLINK', 'tl:' .. part .. ':' .. store) end
  call('HDEL', 'tl:positions', store)
end

function ops.announce(a)
  if not leading(a) then return end
  if a.stream then
    call('HSET', 'tl:streams:' .. a.source, a.store, a.stream)
    call('HSET', 'tl:stores', a.store, a.source)
  else
    call('HDEL', 'tl:streams:' .. a.source, a.store)
    call('HDEL', 'tl:stores', a.store)
    clear(a.store)
  end
  return 1
end

-- Starts a list: whatever it does not mention will have been deleted.
function ops.begin_list(a)
  if not leading(a) then return end
  local position = call('HGET', 'tl:positions', a.store)
  -- History has gone backwards, so this is a restored or another cluster.
  if version(a.position) < version(position) then
    for _, part in ipairs({'meta', 'objects', 'index'}) do call('UNLINK', 'tl:' .. part .. ':' .. a.store) end
  end
  call('HSET', 'tl:positions', a.store, a.position)
  for _, part in ipairs({'tl:marks:', 'tl:meta:'}) do
    for _, key in ipairs(call('HKEYS', part .. a.store)) do call('SADD', 'tl:unseen:' .. a.store, key) end
  end
  return 1
end

-- The watcher's changes: objects, marks and the work that they cause, together or not at all.
function ops.commit(a, ...)
  if not leading(a) then return end
  local jsons = {...}
  for i, change in ipairs(a.changes) do
    local key, old = change.key, entry(a.store, change.key)
    local current = not old or version(change.rv) >= version(old.rv)
    local writer = not a.listing and old and old.writers and old.writers[change.rv]
    for _, item in ipairs(change.departed) do
      local last = change.mark and old and old.uid == change.departed_uid and call('HGET', 'tl:objects:' .. a.store, key)
      last = last or (not change.mark and a.listing and call('HGET', 'tl:objects:' .. a.store, key))
      call('HSETNX', 'tl:departed:' .. item, change.departed_uid, last or change.stub or jsons[i])
    end
    if not change.mark then
      call('HDEL', 'tl:marks:' .. a.store, key)
      if current then remove(a.store, key, old) end
    else
      call('HSET', 'tl:marks:' .. a.store, key, change.mark)
      if current and not (old and old.gone and old.uid == change.uid and old.gone > now) then
        put(a.store, key, old, {rv = change.rv, uid = change.uid, terms = change.terms}, jsons[i])
      elseif writer then
        old.writers[change.rv] = nil
        call('HSET', 'tl:meta:' .. a.store, key, cjson.encode(old))
      end
    end
    if a.listing then call('SREM', 'tl:unseen:' .. a.store, key) end
    local cause = not a.listing and change.mark and change.uid .. ':' .. change.rv or nil
    for _, work in ipairs(change.work) do
      if work[1] ~= writer or not change.mark then
        if work[2] > 0 then set_timer(work[1], work[2]) else add(work[1], change.patience, cause) end
      end
    end
    if change.wake then
      ops.wake({target = a.source .. ' ' .. key, patience = change.patience, cause = cause, except = cause and writer})
    end
  end
  call('HSET', 'tl:positions', a.store, a.position)
  return 1
end
