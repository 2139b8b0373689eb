-- A budget's script is this, its strategy's file, and closing.lua. Times are in microseconds.
--
-- It fills one order or several. Each has two arguments: its numbers, and its amendments if any.
-- Its first key holds the count: a MessagePack array of Redis's time at some moment, then the
-- strategy's numbers. Times in those are relative to that moment, so a clock that steps back costs
-- nothing. Its second holds the account, if there is anything in it. With amendments, a third is the
-- node's receipt.
local NOTHING, TOKENS = 0, 2
local REFUND, RETURN, COUNT, CHARGE, GRANT, RESET, BAN, RELEASE = 0, 1, 2, 3, 4, 5, 6, 7
local MOST_OWED, CREDIT_LASTS = 2 ^ 40 - 1, 400 * 86400e6
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local function require_ours(holds)
  if not holds then error({ err = 'FOREIGN it holds what is not a budget' }) end
end

local function load(stored)
  local is_read, numbers, more = pcall(cmsgpack.unpack, stored)
  -- A MessagePack map starts below 0x90, and would be a table too.
  require_ours(is_read and type(numbers) == 'table' and more == nil and #numbers > 0 and stored:byte() > 0x90)
  for at = 1, #numbers do
    local number = numbers[at]
    if type(number) ~= 'number' or not (number > -2 ^ 62 and number < 2 ^ 62) then require_ours(false) end
  end
  return numbers
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- These are of the present order. Making functions anew for each would cost more than all the rest.
local order, ask, least, needed, extra, life, nodes, ban_time, reserves, plan, own_terms
local stored, stored_account, state, elapsed, is_changed, only_reads
-- `owed` is a debt, or below zero what is left of a grant. No ban begins before `told`, when the key
-- was told to come back. What is `reserved` does not count towards a ban.
local owed, banned_until, told, reserved, reserved_until, last_plan

local function read(count_key, account_key, numbers, amendments)
  order = numbers
  ask, least, needed, extra, life, nodes, ban_time, reserves, plan, own_terms = struct.unpack('<ddddddddd', order)
  stored, stored_account = redis.call('GET', count_key), redis.call('GET', account_key)
  state = stored and load(stored) or { now }
  -- A refusal changes nothing, so it writes nothing. Nor does a reading, whose limits may not be
  -- those of the key's plan.
  elapsed, is_changed, only_reads = max(now - state[1], 0), now < state[1], ask == NOTHING and amendments == ''
  owed, banned_until, told, reserved, reserved_until, last_plan = 0, 0, 0, 0, 0, 0
  if stored_account then
    local account = load(stored_account)
    require_ours(#account == 6)
    owed, banned_until, told, reserved, reserved_until, last_plan = unpack(account)
    if reserved_until <= now then reserved = 0 end
  end
end

-- The strategy gives `size`, the most that an unused budget grants, and these:
--   open()                       reads its terms and `state`
--   room()                       how much fits, or -1 if not even a call that costs nothing
--   take(amount)                 returns the tickets for refunds and for returns
--   amend(edit, amount, ticket)
--   snapshot()                   makes `state` and `owed` ready to store, and returns the debt
--   forecast(cost, other_cost)   the time until each fits, and for how long the count matters

