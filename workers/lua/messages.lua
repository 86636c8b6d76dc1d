-- Sends a Celery message, in version 2 of its protocol, as kombu's Redis transport would.
-- From here it is sent in the same atomic step that decides on it, and the watcher need not load Celery.

local function send(queue, task, id, keys)
  local shown = "['" .. table.concat(keys, "', '") .. "']"
  redis.call('LPUSH', queue, cjson.encode({
    body = cjson.encode({keys, {}, {}}),
    ['content-type'] = 'application/json',
    ['content-encoding'] = 'utf-8',
    headers = {lang = 'py', task = task, id = id, root_id = id, argsrepr = shown, kwargsrepr = '{}'},
    properties = {correlation_id = id, delivery_tag = id, delivery_info = {exchange = '', routing_key = queue}},
  }))
end
