-- Put before each script in the tests: refuses a key that was not declared, as Dragonfly does.
local redis = redis
do
  local real, declared = redis, {}
  local KEYLESS, ALL_KEYS = {TIME = true, INFO = true, PUBLISH = true}, {MGET = true, DEL = true, UNLINK = true, EXISTS = true, RENAME = true}
  for _, key in ipairs(KEYS) do declared[key] = true end

  -- ElastiCache Serverless's limit.
  if #KEYS + #ARGV + 3 > 3999 then real.log(real.LOG_WARNING, 'guard: SCRIPT_NAME has too many arguments') end

  local function guarded(call)
    return function(verb, ...)
      local words = {...}
      for i = 1, KEYLESS[verb] and 0 or ALL_KEYS[verb] and #words or 1 do
        if not declared[words[i]] then
          local fault = 'guard: undeclared key in SCRIPT_NAME: ' .. verb .. ' ' .. string.format('%q', tostring(words[i]))
          real.log(real.LOG_WARNING, fault)
          error(fault)
        end
      end
      return call(verb, ...)
    end
  end
  redis = setmetatable({call = guarded(real.call), pcall = guarded(real.pcall)}, {
    __index = function(_, name) return rawget(real, name) end,
  })
end
