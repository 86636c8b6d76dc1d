-- The dependant registry: which items to wake when a target changes, and each item's targets.
-- A target is an object, or ("watch ...") a watch that the watcher keeps open while any item needs it.

local function nudge_watcher()
  call('LPUSH', 'tl:nudge', 1)
  call('LTRIM', 'tl:nudge', 0, 0)
end

local function is_watch(target)
  return string.sub(target, 1, 6) == 'watch '
end

function ops.link(a)
  for _, target in ipairs(a.targets) do
    if call('SADD', 'tl:links:' .. a.item, target) == 1 then
      call('SADD', 'tl:dependants:' .. target, a.item)
      if is_watch(target) and call('SADD', 'tl:wanted', target) == 1 then nudge_watcher() end
    end
  end
end

function ops.keep_links(item, targets)
  local keep = {}
  for _, target in ipairs(targets) do keep[target] = true end
  for _, target in ipairs(call('SMEMBERS', 'tl:links:' .. item)) do
    if not keep[target] then
      call('SREM', 'tl:links:' .. item, target)
      call('SREM', 'tl:dependants:' .. target, item)
      if is_watch(target) and call('EXISTS', 'tl:dependants:' .. target) == 0 then call('SREM', 'tl:wanted', target) end
    end
  end
end

function ops.wake(a)
  for _, item in ipairs(call('SMEMBERS', 'tl:dependants:' .. a.target)) do
    if item ~= a.except then add(item, a.patience, a.cause) end
  end
end
