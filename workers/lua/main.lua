-- Runs the operations, then makes messages for whatever they put in line.
-- Returns the last result, the messages to publish, and the ms until the earliest timer that it knows of.

local result, blob = nil, 3
for _, step in ipairs(cjson.decode(ARGV[2])) do
  result = ops[step[1]](step[2], unpack(ARGV, blob, blob + step[3] - 1))
  blob = blob + step[3]
end
local messages = {}
for queue in pairs(touched) do dispatch(queue, messages, ARGV[1]) end
return {result or false, messages, earliest}
