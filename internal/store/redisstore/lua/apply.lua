-- The second pass over the batch, for all that the first left over. It is the
-- script's main loop. Each way to apply an operation is defined only if it is needed.
--
-- Reads:   KEYS and ARGV; replies and values of fastpath.lua; the load functions,
--          which script.go puts around the files.
-- Defines: nothing. It returns the script's reply.

local short, general, others

local function apply(verb, id, params)
  if verb == 'acquire' or verb == 'release' or verb == 'park' then
    short = short or load_mutex()
    -- If it fails it has changed nothing, and the general path says why.
    local ok, reply = pcall(short, verb, id, params)
    if ok and reply then return reply end
  elseif find_text(' echo relay enlist take_due delist put_summaries list_summaries ', ' ' .. verb .. ' ', 1, true) then
    others = others or load_others()
    return others[verb](key, id, params) or '-'
  end
  general = general or load_general()
  return general(verb, id, params)
end

for i = 1, #KEYS do
  if not replies[i] then
    key = KEYS[i]
    local ok, reply = pcall(apply, ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i])
    if not ok then
      local message = type(reply) == 'table' and reply.err or tostring(reply)
      -- The driver drops its connection to a demoted primary only if it sees this.
      if find_text(message, "READONLY You can't write", 1, true) then
        return redis.error_reply('READONLY the server is a replica')
      end
      if message == 'TRYAGAIN' then
        return redis.error_reply('TRYAGAIN the slot is moving, and RESTORE was refused')
      end
      reply = '!' .. string.gsub(message, '%z', ' ')
    end
    replies[i] = reply
  end
end
return table.concat(replies, '\0')
