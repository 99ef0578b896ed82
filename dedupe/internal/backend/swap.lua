-- Replaces an entry, if its header is still the one that the caller saw.
--
-- KEYS[1]  the entry
-- ARGV[1]  the length of a header
-- ARGV[2]  the header expected, or '' for no entry
-- ARGV[3]  the new entry
-- ARGV[4]  '1' to append the old entry's body to the new one
-- ARGV[5]  the new entry's lifetime in ms, or '0' to delete the key
--
-- Reply: the new header if it swapped, or else the whole entry that is there.

local size = tonumber(ARGV[1])

-- A key of another type counts as absent, and is overwritten. Any other failure,
-- such as an ACL's refusal, says nothing of what is there. The script writes only
-- once, as its last command, so no failure leaves it half done.
local old = redis.pcall('GET', KEYS[1])
if type(old) == 'table' and not string.find(old.err, 'WRONGTYPE Operation', 1, true) then
  return old
end
if type(old) ~= 'string' then
  old = ''
end
if string.sub(old, 1, size) ~= ARGV[2] then
  return old
end

if ARGV[5] == '0' then
  redis.call('DEL', KEYS[1])
  return ''
end
local new = ARGV[3]
if ARGV[4] == '1' then
  new = new .. string.sub(old, size + 1)
end
redis.call('SET', KEYS[1], new, 'PX', ARGV[5])
return string.sub(new, 1, size)
