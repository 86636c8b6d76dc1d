-- Runs the operations, then makes messages for whatever they put in line.
-- Returns their results, and the ms until the earliest timer that it knows of.

local results, blob = {}, 3
for i, step in ipairs(cjson.decode(ARGV[2])) do
  results[i] = ops[step[1]](step[2], unpack(ARGV, blob, blob + step[3] - 1)) or false
  blob = blob + step[3]
end
for queue in pairs(touched) do dispatch(queue, ARGV[1]) end
return {results, earliest}
