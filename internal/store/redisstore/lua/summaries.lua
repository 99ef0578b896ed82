-- The summaries of ordered jobs: one sorted set, whose scores are all 0, of
-- '1 <name> <namespace> <time> <text>'. The first two are the subject.
--
-- Reads:   the clock of prelude.lua; common.lua.
-- Defines: put_summaries and list_summaries in others.

local function summary_lines(members)
  local lines = { '-' }
  for i, member in ipairs(members) do lines[i + 1] = 'U' .. sub(member, 2) end
  return table.concat(lines, '\n')
end

-- put_summaries: a line of 'name namespace text' for each. The id is the key's life.
function others.put_summaries(set, life_ms, params)
  local old, gone, new = {}, {}, {}
  for subject, text in string.gmatch(params, '(%S+ %S+ )(%S*)\n') do
    local member = call('ZRANGEBYLEX', set, '[1 ' .. subject, '(1 ' .. subject .. '~')[1]
    local at, was = match(member or '', '^1 %S+ %S+ (%d+) (.+)')
    old[#old + 1] = member
    if was ~= text or now - at >= life_ms * 500 then -- as in Summary.StandsFor
      gone[#gone + 1] = member
      if text ~= '' then new[#new + 1] = '1 ' .. subject .. now_text .. ' ' .. text end
    end
  end
  if #gone > 0 then call('ZREM', set, unpack(gone)) end
  if #new > 0 then
    -- If PEXPIRE is denied, it must fail before ZADD makes a key that never expires.
    call('PEXPIRE', set, life_ms)
    zadd(new)
    call('PEXPIRE', set, life_ms)
  end
  return summary_lines(old)
end

-- list_summaries: count, and the subject to go on after, if any. The id is the prefix.
function others.list_summaries(set, prefix, params)
  local count, after = match(params, '^(%d+) (.*)$')
  local from = after == '' and '[1 ' .. prefix or '(1 ' .. after .. ' ~'
  local page = call('ZRANGEBYLEX', set, from, '(1 ' .. prefix .. '\127', 'LIMIT', '0', count)
  return summary_lines(page) .. '\nV ' .. (match(page[#page] or '', '^1 (%S+ %S+)') or '')
end
