-- Runs one operation, then makes messages for whatever it put in line.
-- Returns the operation's result, the messages to publish, and the ms until the earliest timer that it knows of.

local result = ops[ARGV[1]](cjson.decode(ARGV[3]), unpack(ARGV, 4))
local messages = {}
for queue in pairs(touched) do dispatch(queue, messages, ARGV[2]) end
return {result or false, messages, earliest}
